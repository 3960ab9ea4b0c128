from keyrow._cli import program

program()
