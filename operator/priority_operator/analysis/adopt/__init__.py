"""`kubectl priority adopt` and `release`: handing a class to the operator, and back."""
