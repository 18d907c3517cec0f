"""The image, the chart and the package, run for real in namespaces of their own."""
