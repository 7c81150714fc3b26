"""Excel's math and trigonometry functions."""
