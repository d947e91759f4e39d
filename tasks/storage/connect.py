"""Picks the backend for a server."""

from dataclasses import asdict, replace

from .backend import Access, Backend
from .local import LocalBackend
from .location import Server


def backend_for(server: Server, access: Access) -> Backend:
    if server.scheme == "file":
        return LocalBackend(access)
    # The remote libraries take most of a second to import, which local work should not pay.
    if server.scheme == "s3":
        from .s3 import S3Backend

        of_source = {f"s3_{key}": value for key, value in asdict(server.s3).items() if value is not None}
        return S3Backend(server.host, replace(access, **of_source))
    if server.scheme == "sftp":
        from .sftp import SftpBackend

        return SftpBackend(server, access)
    from .generic import GenericBackend

    return GenericBackend(server, access)
