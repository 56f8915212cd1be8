from vidpack_cli.main import main

main()
