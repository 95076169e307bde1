from priority_operator.cli.operator import main

main()
