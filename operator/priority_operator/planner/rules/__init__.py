"""The default scheduler's hard rules, one module each. `fit.RULES` lists them."""
