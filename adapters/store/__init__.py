"""The store: a shared folder or an S3 bucket, for data that is too large for the log or must outlive a node.

Start with `interface.py`. `urls.py` opens one of the two implementations, `folder.py` and `s3.py`.
"""
