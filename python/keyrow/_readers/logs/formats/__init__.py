"""The file formats of logs. Each implements `log_file.LogFile`, and `detection` picks one."""
