"""Users' files, and the records that are made of them."""
