"""From the dumps of PyTorch's flight recorder to the ranks that hold a job up."""
