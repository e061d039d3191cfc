import static java.util.stream.Collectors.toMap;

import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ElectionNotNeededException;
import org.apache.kafka.common.errors.GroupIdNotFoundException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;

/** One admin operation, on a client of its own so that no metadata is stale. */
record Administering(Admin admin, Value request) {
  private static final Duration PATIENCE = Duration.ofMinutes(1);
  private static final String OFFSETS_TOPIC = "__consumer_offsets";

  static Object run(String operation, Value request) throws Exception {
    Admin admin = Admin.create(request.properties());
    try {
      return new Administering(admin, request).query(operation);
    } finally {
      admin.close(Duration.ZERO);
    }
  }

  private Object query(String operation) throws Exception {
    return switch (operation) {
      case "describe_topic" -> retry(this::describeTopic);
      case "end_offsets" -> retry(this::endOffsets);
      case "committed_offsets" -> committedOffsets();
      case "describe_group" -> describeGroup();
      case "offsets_partition" -> offsetsPartition();
      default -> change(operation);
    };
  }

  private Object change(String operation) throws Exception {
    switch (operation) {
      case "create_topic" -> createTopic();
      case "delete_topic" -> deleteTopic();
      case "add_partitions" -> addPartitions();
      case "move_leader" -> moveLeader();
      case "elect_unclean" -> elect(ElectionType.UNCLEAN, null);
      case "delete_records" -> deleteRecords();
      case "alter_configs" -> alterConfigs();
      case "set_quotas" -> setQuotas();
      case "create_acls" -> createAcls();
      case "delete_acls" -> deleteAcls();
      case "put_scram_user" -> putScramUser();
      case "set_offsets" -> setOffsets();
      default -> throw new IllegalArgumentException("unknown operation " + operation);
    }
    return Terms.OK;
  }

  private void createTopic() throws Exception {
    NewTopic topic;
    if (request.get("replicas").term() == null) {
      short replicas = request.get("replication_factor").integer().shortValue();
      topic = new NewTopic(text("topic"), request.get("partitions").integer(), replicas);
    } else {
      var placement = new HashMap<Integer, List<Integer>>();
      for (Value ids : request.get("replicas").list()) {
        placement.put(placement.size(), ids.list().stream().map(Value::integer).toList());
      }
      topic = new NewTopic(text("topic"), placement);
    }
    admin.createTopics(List.of(topic.configs(request.get("configs").strings()))).all().get();
    retry(this::endOffsets);
  }

  private void deleteTopic() throws Exception {
    admin.deleteTopics(List.of(text("topic"))).all().get();
    await(() -> !admin.listTopics().names().get().contains(text("topic")) && nameIsFree());
  }

  /** ZooKeeper holds on to the name of a topic until its replicas are gone. */
  private boolean nameIsFree() throws Exception {
    var topic = new NewTopic(text("topic"), 1, (short) 1);
    try {
      admin.createTopics(List.of(topic), new CreateTopicsOptions().validateOnly(true)).all().get();
      return true;
    } catch (ExecutionException failure) {
      if (failure.getCause() instanceof TopicExistsException) return false;
      throw failure;
    }
  }

  private void addPartitions() throws Exception {
    int total = request.get("total").integer();
    admin.createPartitions(Map.of(text("topic"), NewPartitions.increaseTo(total))).all().get();
    await(() -> endOffsets().size() == total);
  }

  private Object describeTopic() throws Exception {
    return partitions(text("topic")).stream()
        .map(
            info ->
                Terms.fields(
                    "partition", info.partition(),
                    "leader", leader(info),
                    "replicas", ids(info.replicas()),
                    "isr", ids(info.isr())))
        .toList();
  }

  private Map<TopicPartition, Long> endOffsets() throws Exception {
    var latest = new HashMap<TopicPartition, OffsetSpec>();
    for (var info : partitions(text("topic"))) {
      latest.put(new TopicPartition(text("topic"), info.partition()), OffsetSpec.latest());
    }
    return admin.listOffsets(latest).all().get().entrySet().stream()
        .collect(toMap(Map.Entry::getKey, entry -> entry.getValue().offset()));
  }

  private void moveLeader() throws Exception {
    Integer broker = request.get("broker").integer();
    var replicas = new ArrayList<>(ids(retry(this::partitionInfo).replicas()));
    if (!replicas.remove(broker)) replicas.remove(replicas.size() - 1);
    replicas.add(0, broker);
    var order = Optional.of(new NewPartitionReassignment(replicas));
    admin.alterPartitionReassignments(Map.of(partition(), order)).all().get();
    await(() -> ids(partitionInfo().replicas()).equals(replicas));
    elect(ElectionType.PREFERRED, broker);
  }

  /** Repeats an election until the expected broker leads, or any broker if that is null. */
  private void elect(ElectionType type, Integer expected) throws Exception {
    await(
        () -> {
          var refusal = admin.electLeaders(type, Set.of(partition())).partitions().get();
          var failure = refusal.getOrDefault(partition(), Optional.empty()).orElse(null);
          if (failure != null && !(failure instanceof ElectionNotNeededException)) {
            throw new ExecutionException(failure);
          }
          Integer leader = leader(partitionInfo());
          return leader != null && (expected == null || expected.equals(leader));
        });
  }

  private void deleteRecords() throws Exception {
    var before = RecordsToDelete.beforeOffset(request.get("offset").number());
    admin.deleteRecords(Map.of(partition(), before)).all().get();
  }

  private void alterConfigs() throws Exception {
    var type = request.get("type").constant(ConfigResource.Type.class);
    var changes = new ArrayList<AlterConfigOp>();
    for (var config : request.get("configs").strings().entrySet()) {
      var entry = new ConfigEntry(config.getKey(), config.getValue());
      changes.add(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
    }
    admin.incrementalAlterConfigs(Map.of(new ConfigResource(type, text("name")), changes)).all().get();
  }

  private void setQuotas() throws Exception {
    var entity = new ClientQuotaEntity(request.get("entity").strings());
    var changes =
        request.get("quotas").strings().entrySet().stream()
            .map(quota -> new ClientQuotaAlteration.Op(quota.getKey(), Double.valueOf(quota.getValue())))
            .toList();
    admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity, changes))).all().get();
  }

  private void createAcls() throws Exception {
    var type = request.get("type").constant(ResourceType.class);
    var pattern = request.get("pattern").constant(PatternType.class);
    var permission = request.get("permission").constant(AclPermissionType.class);
    var acls = new ArrayList<AclBinding>();
    for (Value name : request.get("operations").list()) {
      var operation = name.constant(AclOperation.class);
      var entry = new AccessControlEntry(text("principal"), "*", operation, permission);
      acls.add(new AclBinding(new ResourcePattern(type, text("name"), pattern), entry));
    }
    admin.createAcls(acls).all().get();
  }

  private void deleteAcls() throws Exception {
    var entries =
        new AccessControlEntryFilter(text("principal"), null, AclOperation.ANY, AclPermissionType.ANY);
    admin.deleteAcls(List.of(new AclBindingFilter(ResourcePatternFilter.ANY, entries))).all().get();
  }

  private void putScramUser() throws Exception {
    for (var mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
      var info = new ScramCredentialInfo(mechanism, request.get("iterations").integer());
      var user = new UserScramCredentialUpsertion(text("user"), info, text("password"));
      admin.alterUserScramCredentials(List.of(user)).all().get();
    }
  }

  private Map<TopicPartition, Long> committedOffsets() throws Exception {
    var commits = admin.listConsumerGroupOffsets(text("group")).partitionsToOffsetAndMetadata();
    return commits.get().entrySet().stream()
        .filter(entry -> entry.getValue() != null)
        .collect(toMap(Map.Entry::getKey, entry -> entry.getValue().offset()));
  }

  private void setOffsets() throws Exception {
    var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
    for (Value pair : request.get("offsets").list()) {
      offsets.put(pair.at(0).partition(), new OffsetAndMetadata(pair.at(1).number()));
    }
    admin.alterConsumerGroupOffsets(text("group"), offsets).all().get();
  }

  private Object describeGroup() throws Exception {
    ConsumerGroupDescription group;
    try {
      group = admin.describeConsumerGroups(List.of(text("group"))).all().get().get(text("group"));
    } catch (ExecutionException failure) {
      if (!(failure.getCause() instanceof GroupIdNotFoundException)) throw failure;
      return Terms.fields(
          "state", Terms.atom(GroupState.DEAD), "type", null, "assignor", "", "members", List.of());
    }
    var members = new ArrayList<Object>();
    for (var member : group.members()) {
      members.add(
          Terms.fields(
              "id", member.consumerId(),
              "client_id", member.clientId(),
              "instance_id", member.groupInstanceId().orElse(null),
              "assignment", Member.sorted(member.assignment().topicPartitions())));
    }
    return Terms.fields(
        "state", Terms.atom(group.groupState()),
        "type", Terms.atom(group.type()),
        "assignor", group.partitionAssignor(),
        "members", members);
  }

  private TopicPartition offsetsPartition() throws Exception {
    // The first look-up of any group creates the topic.
    committedOffsets();
    int count = retry(() -> partitions(OFFSETS_TOPIC)).size();
    return new TopicPartition(OFFSETS_TOPIC, Math.abs(text("group").hashCode() % count));
  }

  private String text(String key) {
    return request.get(key).text();
  }

  private TopicPartition partition() {
    return request.get("tp").partition();
  }

  private TopicPartitionInfo partitionInfo() throws Exception {
    return partitions(partition().topic()).get(partition().partition());
  }

  private List<TopicPartitionInfo> partitions(String topic) throws Exception {
    return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
  }

  private static Integer leader(TopicPartitionInfo info) {
    return info.leader() == null || info.leader().id() < 0 ? null : info.leader().id();
  }

  private static List<Integer> ids(List<Node> nodes) {
    return nodes.stream().map(Node::id).toList();
  }

  private static void await(Callable<Boolean> condition) throws Exception {
    retry(() -> condition.call() ? true : null);
  }

  /** Repeats an attempt while it returns null or fails in a way that Kafka calls retriable. */
  private static <T> T retry(Callable<T> attempt) throws Exception {
    var deadline = Instant.now().plus(PATIENCE);
    Exception last = new TimeoutException("the change did not take effect");
    while (Instant.now().isBefore(deadline)) {
      try {
        T result = attempt.call();
        if (result != null) return result;
      } catch (ExecutionException failure) {
        if (!(failure.getCause() instanceof RetriableException)) throw failure;
        last = failure;
      }
      Thread.sleep(20);
    }
    throw last;
  }
}
