import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.ResourceTracker;
import org.apache.hadoop.yarn.server.api.ServerRMProxy;
import org.apache.hadoop.yarn.server.api.protocolrecords.*;
import org.apache.hadoop.yarn.server.api.records.*;
import org.apache.hadoop.yarn.util.ConverterUtils;
import org.apache.hadoop.yarn.util.YarnVersionInfo;

/** The load on YARN, over its own RPC protocols. load.py says what each order means, and clew_load.py is its twin. */
public class YarnLoad {
  static final Resource CONTAINER = Resource.newInstance(1024, 1);
  static final Resource NODE = Resource.newInstance(16 * 1024, 16);
  static final Priority PRIORITY = Priority.newInstance(0);
  static final int PORTS = 65_535;

  final YarnConfiguration conf = new YarnConfiguration();
  final ApplicationClientProtocol client = ClientRMProxy.createRMProxy(conf, ApplicationClientProtocol.class);
  final ResourceTracker tracker = ServerRMProxy.createRMProxy(conf, ResourceTracker.class);
  final ExecutorService threads = Executors.newCachedThreadPool();
  final ScheduledExecutorService heartbeats = Executors.newScheduledThreadPool(8);
  final Queue<ApplicationId> waiting = new ConcurrentLinkedQueue<>();
  final AtomicInteger nodes = new AtomicInteger();
  final AtomicInteger counted = new AtomicInteger();

  YarnLoad() throws Exception {}

  public static void main(String[] arguments) {
    try {
      YarnLoad load = new YarnLoad();
      BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = orders.readLine()) != null; ) {
        System.out.println(load.obey(line.split("\t")));
      }
    } catch (Exception error) {
      error.printStackTrace();
    }
    System.exit(0);
  }

  long obey(String[] order) throws Exception {
    if (order[0].equals("launch")) {
      java.time.Instant now = java.time.Instant.now();
      submit(order[1]);
      return now.getEpochSecond() * 1_000_000_000 + now.getNano();
    }
    int count = Integer.parseInt(order[1]);
    int callers = Integer.parseInt(order[2]);
    switch (order[0]) {
      case "submit" -> share(count, callers, () -> waiting.add(submit("true")));
      case "kill" -> share(count, callers, () -> kill(waiting.remove()));
      case "add_nodes" -> share(count, callers, () -> new Node(nodes.getAndIncrement()));
      case "churn", "hold" -> {
        for (int master = 0; master < callers; master++) {
          Master one = new Master();
          inBackground(() -> order[0].equals("churn") ? one.churn(count) : one.hold(count / callers));
        }
      }
      default -> {}
    }
    return counted.get();
  }

  void share(int count, int callers, Callable<?> work) throws Exception {
    AtomicInteger left = new AtomicInteger(count);
    Callable<Void> caller = () -> {
      while (left.getAndDecrement() > 0) {
        work.call();
      }
      return null;
    };
    for (Future<Void> done : threads.invokeAll(java.util.Collections.nCopies(callers, caller))) {
      done.get();
    }
  }

  void inBackground(Callable<?> work) {
    threads.execute(orExit(work));
  }

  /** A load that has silently lost a part would flatter the figures. */
  static Runnable orExit(Callable<?> work) {
    return () -> {
      try {
        work.call();
      } catch (Exception error) {
        error.printStackTrace();
        System.exit(1);
      }
    };
  }

  /** With no command, the master is unmanaged. */
  ApplicationId submit(String command) throws Exception {
    ApplicationId id = client.getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId();
    List<String> commands = command == null ? List.of() : List.of(command);
    ContainerLaunchContext launch = ContainerLaunchContext.newInstance(null, null, commands, null, null, null);
    client.submitApplication(SubmitApplicationRequest.newInstance(ApplicationSubmissionContext.newInstance(
        id, "load", "default", PRIORITY, launch, command == null, true, 1, CONTAINER)));
    return id;
  }

  Object kill(ApplicationId id) throws Exception {
    return client.forceKillApplication(KillApplicationRequest.newInstance(id));
  }

  /** It registers, and calls as often as the ResourceManager tells it to. Nothing ever connects to its port. */
  class Node {
    final NodeId id;
    final MasterKey containerKey;
    final MasterKey nodeKey;
    int responseId;

    Node(int number) throws Exception {
      id = NodeId.newInstance(number < PORTS ? "127.0.0.1" : "localhost", 1 + number % PORTS);
      RegisterNodeManagerResponse reply = tracker.registerNodeManager(RegisterNodeManagerRequest.newInstance(
          id, 0, NODE, YarnVersionInfo.getVersion(), List.of(), List.of(), null, NODE, null, status()));
      containerKey = reply.getContainerTokenMasterKey();
      nodeKey = reply.getNMTokenMasterKey();
      heartbeats.schedule(orExit(this::beat), ThreadLocalRandom.current().nextInt(1000), TimeUnit.MILLISECONDS);
    }

    NodeStatus status() {
      NodeHealthStatus health = NodeHealthStatus.newInstance(true, "", System.currentTimeMillis());
      return NodeStatus.newInstance(id, responseId, List.of(), List.of(), health, null, null, null);
    }

    Object beat() throws Exception {
      NodeHeartbeatResponse reply =
          tracker.nodeHeartbeat(NodeHeartbeatRequest.newInstance(status(), containerKey, nodeKey, null));
      if (reply.getNodeAction() != NodeAction.NORMAL) {
        throw new IllegalStateException(id + ": " + reply.getDiagnosticsMessage());
      }
      responseId = reply.getResponseId();
      return heartbeats.schedule(orExit(this::beat), reply.getNextHeartBeatInterval(), TimeUnit.MILLISECONDS);
    }
  }

  class Master {
    final ApplicationMasterProtocol scheduler;
    int responseId;

    Master() throws Exception {
      GetApplicationReportRequest request = GetApplicationReportRequest.newInstance(submit(null));
      Token token;
      while ((token = client.getApplicationReport(request).getApplicationReport().getAMRMToken()) == null) {
        Thread.sleep(20);
      }
      UserGroupInformation self = UserGroupInformation.createRemoteUser(request.getApplicationId().toString());
      self.addToken(ConverterUtils.convertFromYarn(token, (Text) null));
      scheduler = self.doAs((PrivilegedExceptionAction<ApplicationMasterProtocol>)
          () -> ClientRMProxy.createRMProxy(conf, ApplicationMasterProtocol.class));
      scheduler.registerApplicationMaster(RegisterApplicationMasterRequest.newInstance("127.0.0.1", -1, ""));
    }

    /** YARN's allocate never waits, so a master that has been given nothing pauses before it asks again. */
    List<ContainerId> allocate(int wanted, List<ContainerId> release) throws Exception {
      List<ResourceRequest> asks =
          wanted < 0 ? List.of() : List.of(ResourceRequest.newInstance(PRIORITY, "*", CONTAINER, wanted));
      AllocateResponse reply = scheduler.allocate(AllocateRequest.newInstance(responseId, 0, asks, release, null));
      responseId = reply.getResponseId();
      List<ContainerId> granted = new ArrayList<>();
      reply.getAllocatedContainers().forEach(container -> granted.add(container.getId()));
      if (granted.isEmpty()) {
        Thread.sleep(10);
      }
      return granted;
    }

    Object churn(int window) throws Exception {
      for (List<ContainerId> held = List.of(); ; ) {
        List<ContainerId> granted = allocate(window, held);
        counted.addAndGet(held.size());
        held = granted;
      }
    }

    Object hold(int count) throws Exception {
      for (int held = 0, wanted = count; held < count; wanted = -1) {
        int granted = allocate(wanted, List.of()).size();
        counted.addAndGet(granted);
        held += granted;
      }
      return null;
    }
  }
}
