"""The type of a table's text."""

import numpy as np
import pandas as pd

# What pandas 3 means by `str`. Under pandas 2, `str` would turn a missing value into "None".
TEXT = pd.StringDtype(na_value=np.nan)
