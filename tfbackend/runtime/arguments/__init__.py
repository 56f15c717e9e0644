"""Users' values and datasets as the arrays that the kernel takes."""
