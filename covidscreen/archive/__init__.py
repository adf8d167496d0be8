"""What an archive holds: its listing, its catalogue and its studies.

All of these work on one table of files, which gains columns as more becomes known. A file's
`status` is null while it is still in the running, else `excluded` or `failed` with a `reason`.
"""
