"""Tables as Arrow holds them, and the binary formats that store them."""
