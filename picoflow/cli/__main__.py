from picoflow.cli import main

main()
