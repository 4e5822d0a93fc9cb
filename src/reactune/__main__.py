from reactune.cli import main

main()
