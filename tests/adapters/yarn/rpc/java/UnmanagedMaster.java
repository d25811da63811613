import java.io.File;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.security.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** A master built on AMRMClient and NMClient. Its argument is a file to ship to a container. */
public class UnmanagedMaster extends Facts {
  static final YarnConfiguration conf = new YarnConfiguration();
  static final AMRMClient<ContainerRequest> scheduler = AMRMClient.createAMRMClient();
  static final NMClient nodes = NMClient.createNMClient();
  static final List<Container> granted = new ArrayList<>();
  static final List<ContainerStatus> ended = new ArrayList<>();
  static final List<UpdatedContainer> updated = new ArrayList<>();

  public static void main(String[] arguments) throws Exception {
    YarnClient yarn = YarnClient.createYarnClient();
    yarn.init(conf);
    yarn.start();
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(launch("", Map.of()));
    ApplicationId id = yarn.submitApplication(context);
    say("application", id);
    UserGroupInformation.getCurrentUser().addToken(yarn.getAMRMToken(id));
    scheduler.init(conf);
    scheduler.start();
    nodes.init(conf);
    nodes.start();
    say("register", scheduler.registerApplicationMaster("127.0.0.1", 4040, "http://127.0.0.1:4040").getQueue());
    work(new File(arguments[0]));
    scheduler.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "All done.", null);
    say("allocate after finish", scheduler.allocate(1).getAllocatedContainers().size());
    nodes.stop();
  }

  static void work(File shipped) throws Exception {
    for (int requestId = 1; requestId <= 3; requestId++) {
      scheduler.addContainerRequest(ContainerRequest.newBuilder().capability(Resource.newInstance(256, 1))
          .priority(Priority.newInstance(5)).allocationRequestId(requestId).build());
    }
    until(() -> heartbeat() && granted.size() == 3);
    say("granted", each(granted, c -> c.getAllocationRequestId() + "/" + c.getPriority() + "/" + c.getResource().getMemorySize()));
    Container brief = granted.get(0), lasting = granted.get(1), spare = granted.get(2);

    LocalResource file = LocalResource.newInstance(URL.fromPath(new Path(shipped.toURI())), LocalResourceType.FILE,
        LocalResourceVisibility.APPLICATION, shipped.length(), shipped.lastModified());
    nodes.startContainer(brief, launch("cat data; echo {{GREETING}} $CONTAINER_ID; grep -ac hush "
        + "$HADOOP_TOKEN_FILE_LOCATION 1><LOG_DIR>/stdout; exit 7", Map.of("data", file)));
    nodes.startContainer(lasting, launch("sleep 600", Map.of()));
    sayThrown("start twice", () -> nodes.startContainer(lasting, launch("true", Map.of())));
    say("status", nodes.getContainerStatus(lasting.getId(), lasting.getNodeId()).getState());
    say("brief", brief.getId());

    Container larger = resize(lasting, ContainerUpdateType.INCREASE_RESOURCE, 512);
    nodes.updateContainerResource(larger);
    resize(larger, ContainerUpdateType.DECREASE_RESOURCE, 128);
    say("updated", each(updated, u -> u.getContainer().getVersion() + "/" + u.getUpdateType() + "/"
        + u.getContainer().getResource().getMemorySize()));

    scheduler.releaseAssignedContainer(spare.getId());
    nodes.stopContainer(lasting.getId(), lasting.getNodeId());
    until(() -> heartbeat() && ended.size() == 3);
    say("ended", each(ended, ContainerStatus::getExitStatus));
  }

  static Container resize(Container container, ContainerUpdateType type, int memory) throws Exception {
    int before = updated.size();
    scheduler.requestContainerUpdate(container, UpdateContainerRequest.newInstance(
        container.getVersion(), container.getId(), type, Resource.newInstance(memory, 1), null));
    until(() -> heartbeat() && updated.size() > before);
    return updated.get(before).getContainer();
  }

  static boolean heartbeat() throws Exception {
    AllocateResponse response = scheduler.allocate(0.5f);
    granted.addAll(response.getAllocatedContainers());
    ended.addAll(response.getCompletedContainersStatuses());
    updated.addAll(response.getUpdatedContainers());
    return true;
  }

  static ContainerLaunchContext launch(String command, Map<String, LocalResource> files) throws Exception {
    Credentials credentials = new Credentials();
    credentials.addSecretKey(new Text("key"), "hush".repeat(100).getBytes());
    DataOutputBuffer tokens = new DataOutputBuffer();
    credentials.writeTokenStorageToStream(tokens);
    return ContainerLaunchContext.newInstance(
        files, Map.of("GREETING", "hello"), List.of(command), null, ByteBuffer.wrap(tokens.getData()), null);
  }
}
