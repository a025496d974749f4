"""What all neural networks share: fast layers, devices, model files and loading."""
