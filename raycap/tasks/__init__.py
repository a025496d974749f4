"""What is done to images and rows, free of Ray."""
