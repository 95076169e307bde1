"""The plugin's answers, worked out from files and the view with the operator's own rules. No I/O."""
