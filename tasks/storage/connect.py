"""Picks the backend for a server."""

from .backend import Access, Backend
from .local import LocalBackend
from .location import Server


def backend_for(server: Server, access: Access) -> Backend:
    if server.scheme == "file":
        return LocalBackend(access)
    # The remote libraries take most of a second to import, which local work should not pay.
    if server.scheme == "s3":
        from .s3 import S3Backend

        return S3Backend(server.host, access)
    if server.scheme == "sftp":
        from .sftp import SftpBackend

        return SftpBackend(server, access)
    from .generic import GenericBackend

    return GenericBackend(server, access)
