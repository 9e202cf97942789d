"""How a decoder is made trainable, what it is shown, and where it starts."""
