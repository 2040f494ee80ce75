from lambdag.cli.app import main

main()
