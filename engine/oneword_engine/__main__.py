from oneword_engine.cli.main import main

main()
