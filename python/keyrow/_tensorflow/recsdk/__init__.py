"""`keyrow.tf`: the interface of RecSDK's `mxrec`."""
