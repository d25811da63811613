"""One module for each page or large part of a page. Its `show` runs the queries, and names the template to fill."""
