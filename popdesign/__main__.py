from popdesign.cli.main import main

main()
