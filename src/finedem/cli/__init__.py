"""One thin module per command: parse options, make one library call, print the result."""
