from takeback.control.cli.main import main

main()
