"""A small typed layer over LLVM: writing IR as text, and turning it into object code."""
