"""All of Keyrow's uses of torch's private names. Read these files when a new torch comes out.

Each buys a guarantee or measured speed that torch offers in no supported form. A file says at its
top what it buys, what it assumes, and which test fails when that assumption does.
`tests/python/pytorch/test_internals.py` keeps private names out of the rest of the package.
"""
