"""Each command's logic, independent of the method."""
