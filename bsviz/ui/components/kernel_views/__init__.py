"""The views of the Kernel page, one in each module."""
