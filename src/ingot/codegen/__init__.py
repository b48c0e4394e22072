"""What any back end needs: indices, fusion, buffers, LLVM IR and math functions."""
