"""Shows the web pages of an application's master, such as Spark's or Flink's, to those who may view the application.

A job writes those pages, so they are served from a port of their own, which a browser treats as another origin than
the console's. The console checks who the visitor is, and hands them over to that port with a ticket (`links.py`). There
`proxy.py` checks each request, and `upstream.py` passes it on to the master.
"""
