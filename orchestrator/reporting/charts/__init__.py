"""The data of each figure, which the page's script and the paper both draw."""
