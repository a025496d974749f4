"""What tests share: stand-in models and servers, and small datasets."""
