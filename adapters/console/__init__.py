"""The web console: HTML pages that show the cluster now or at any point in its log.

The server renders every page, from the same queries as the command line. Start with `routes.py`, which lists the
pages, and `page_context.py`, which each page is given. A page is one module in `pages/` and one file in `templates/`.
The scripts in `static/` only fetch the current page again and patch it in: start with `console.js`.
"""
