"""Keyrow's uses of private names of TensorFlow and Keras, and its patches to them. Read these files
when a new version of either comes out.

Each buys a guarantee that they offer in no supported form. A file says at its top what it buys,
what it assumes, and which test fails when that assumption does.
"""
