from keyrow._cli import main

main()
