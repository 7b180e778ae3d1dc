"""How the operands of a case are laid out in memory."""
