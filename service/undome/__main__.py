from undome_cli.main import main

main()
