"""Renders the results of `farm.analysis` as a static site with Plotly figures."""
