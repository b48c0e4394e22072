"""Groups ops into kernels, orders those, and gives their arrays memory."""
