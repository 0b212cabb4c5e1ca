"""The likelihood of a data set at given values: approximated, or integrated."""
