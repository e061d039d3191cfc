# Starts a broker that ends with the VM, and names it in KAFKA_SERVERS for the script that follows.
alias KafkaClient.Test.Cluster

IO.puts("Starting Apache Kafka #{Cluster.Distribution.version()}")
System.put_env("KAFKA_SERVERS", Enum.join(Cluster.servers(Cluster.shared()), ","))
