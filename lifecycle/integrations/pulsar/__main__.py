from lifecycle.integrations.pulsar.launcher import main

main()
