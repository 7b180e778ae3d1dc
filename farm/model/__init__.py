"""The data types that all layers share, and the protocol that backends implement."""
