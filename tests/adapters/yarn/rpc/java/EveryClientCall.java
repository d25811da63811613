import java.util.*;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.security.client.RMDelegationTokenIdentifier;
import org.apache.hadoop.yarn.util.*;

/** Calls each method of YarnClient that Clew serves, and some that it does not. */
public class EveryClientCall extends Facts {
  static final YarnConfiguration conf = new YarnConfiguration();
  static final YarnClient yarn = YarnClient.createYarnClient();

  public static void main(String[] arguments) throws Exception {
    yarn.init(conf);
    yarn.start();
    applications();
    cluster();
    queues();
    reservations();
    tokens();
    yarn.stop();
  }

  static ApplicationSubmissionContext context(String command) throws Exception {
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    context.setAMContainerSpec(ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of(command), null, null, null));
    context.setResource(Resource.newInstance(256, 1));
    return context;
  }

  static void applications() throws Exception {
    say("createApplication", yarn.createApplication().getNewApplicationResponse().getMaximumResourceCapability());
    ApplicationSubmissionContext context = context("sleep 600");
    context.setApplicationName("naïve job");
    context.setApplicationType("PROBE");
    context.setApplicationTags(Set.of("Nightly"));
    context.setPriority(Priority.newInstance(3));
    ApplicationId id = yarn.submitApplication(context);
    say("submitApplication", id);
    say("submitApplication again", yarn.submitApplication(context));
    ApplicationAttemptId attemptId = yarn.getApplicationReport(id).getCurrentApplicationAttemptId();
    until(() -> yarn.getApplicationAttemptReport(attemptId).getAMContainerId() != null);

    ApplicationReport app = yarn.getApplicationReport(id);
    say("getApplicationReport", app.getName().equals("naïve job"), app.getUser(), app.getQueue(), app.getPriority(),
        app.getApplicationTags(), app.getYarnApplicationState(), app.getFinalApplicationStatus(),
        app.getApplicationResourceUsageReport().getUsedResources());
    Set<String> types = Set.of("PROBE");
    say("getApplications", each(yarn.getApplications(), ApplicationReport::getApplicationId).contains(id.toString()));
    say("getApplications by type", each(yarn.getApplications(types), ApplicationReport::getApplicationId));
    say("getApplications by state", yarn.getApplications(types, EnumSet.of(YarnApplicationState.KILLED)).size());
    say("getApplications by all", each(yarn.getApplications(Set.of("default"), Set.of("ann"), types,
        EnumSet.of(YarnApplicationState.ACCEPTED)), ApplicationReport::getApplicationId));
    say("getApplicationAttempts", each(yarn.getApplicationAttempts(id), ApplicationAttemptReport::getApplicationAttemptId));
    ApplicationAttemptReport attempt = yarn.getApplicationAttemptReport(attemptId);
    say("getApplicationAttemptReport", attempt.getYarnApplicationAttemptState(), attempt.getAMContainerId());
    say("getContainers", each(yarn.getContainers(attemptId), ContainerReport::getContainerId));
    ContainerReport container = yarn.getContainerReport(attempt.getAMContainerId());
    say("getContainerReport", container.getContainerState(), container.getAllocatedResource());

    yarn.moveApplicationAcrossQueues(id, "prod");
    say("moveApplicationAcrossQueues", yarn.getApplicationReport(id).getQueue());
    say("getQueueInfo applications", each(yarn.getQueueInfo("prod").getApplications(), ApplicationReport::getApplicationId));
    say("updateApplicationPriority", yarn.updateApplicationPriority(id, Priority.newInstance(7)));
    yarn.updateApplicationTimeouts(UpdateApplicationTimeoutsRequest.newInstance(
        id, Map.of(ApplicationTimeoutType.LIFETIME, "2099-01-01T09:00:00.250+0100")));
    say("updateApplicationTimeouts",
        yarn.getApplicationReport(id).getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME).getExpiryTime());
    sayThrown("signalToContainer",
        () -> yarn.signalToContainer(container.getContainerId(), SignalContainerCommand.OUTPUT_THREAD_DUMP));
    sayThrown("failApplicationAttempt", () -> yarn.failApplicationAttempt(attemptId));
    yarn.killApplication(id, "no longer needed");
    app = yarn.getApplicationReport(id);
    say("killApplication", app.getYarnApplicationState(), app.getFinalApplicationStatus(), app.getDiagnostics());

    sayThrown("unknown application", () -> yarn.getApplicationReport(ApplicationId.newInstance(1, 1)));
    sayThrown("unknown attempt", () -> yarn.getApplicationAttemptReport(ApplicationAttemptId.newInstance(id, 9)));
    sayThrown("unknown container", () -> yarn.getContainerReport(ContainerId.newContainerId(attemptId, 9)));
    ApplicationSubmissionContext misplaced = context("true");
    misplaced.setQueue("prd");
    sayThrown("unknown queue", () -> yarn.submitApplication(misplaced));

    ApplicationSubmissionContext unmanaged = context("");
    unmanaged.setUnmanagedAM(true);
    ApplicationId unmanagedId = yarn.submitApplication(unmanaged);
    say("getAMRMToken", yarn.getAMRMToken(unmanagedId).getKind(), yarn.getAMRMToken(id));
    yarn.killApplication(unmanagedId);
  }

  static void cluster() throws Exception {
    say("getYarnClusterMetrics", yarn.getYarnClusterMetrics().getNumNodeManagers());
    say("getNodeReports", each(yarn.getNodeReports(NodeState.RUNNING), n -> n.getNodeId().getHost() + n.getCapability()));
    say("getNodeReports lost", yarn.getNodeReports(NodeState.LOST).size());
    say("getClusterNodeLabels", each(yarn.getClusterNodeLabels(), NodeLabel::getName));
    say("getNodeToLabels", each(yarn.getNodeToLabels().entrySet(), entry -> entry.getKey().getHost() + entry.getValue()));
    say("getLabelsToNodes", each(yarn.getLabelsToNodes(Set.of("ssd")).get("ssd"), NodeId::getHost));
    say("getResourceTypeInfo", each(yarn.getResourceTypeInfo(), ResourceTypeInfo::getName));
  }

  static void queues() throws Exception {
    QueueInfo prod = yarn.getQueueInfo("prod");
    say("getQueueInfo", prod.getQueueName(), prod.getQueuePath(), prod.getQueueState(),
        Math.round(prod.getCapacity() * 100), prod.getMaximumCapacity(), yarn.getQueueInfo("prd"));
    say("getAllQueues", each(yarn.getAllQueues(), QueueInfo::getQueuePath));
    say("getRootQueueInfos", each(yarn.getRootQueueInfos(), QueueInfo::getQueueName));
    say("getChildQueueInfos", each(yarn.getChildQueueInfos("research"), QueueInfo::getQueueName));
    say("getQueueAclsInfo", each(yarn.getQueueAclsInfo(), acls -> acls.getQueueName() + acls.getUserAcls()));
  }

  static ReservationDefinition definition(int containers) {
    long start = System.currentTimeMillis() + 3_600_000;
    ReservationRequest stage = ReservationRequest.newInstance(Resource.newInstance(512, 1), containers, containers, 60_000);
    return ReservationDefinition.newInstance(start, start + 600_000,
        ReservationRequests.newInstance(List.of(stage), ReservationRequestInterpreter.R_ORDER), "nightly");
  }

  static String planned(ReservationId id) throws Exception {
    ReservationListRequest request = ReservationListRequest.newInstance("prod", id.toString(), true);
    return each(yarn.listReservations(request).getReservationAllocationState(), found -> found.getUser() + " "
        + found.getReservationDefinition().getReservationName() + " "
        + each(found.getResourceAllocationRequests(), a -> a.getCapability() + " " + (a.getEndTime() - a.getStartTime())));
  }

  static void reservations() throws Exception {
    ReservationId id = yarn.createReservation().getReservationId();
    yarn.submitReservation(ReservationSubmissionRequest.newInstance(definition(1), "prod", id));
    say("submitReservation", planned(id));
    yarn.updateReservation(ReservationUpdateRequest.newInstance(definition(2), id));
    say("updateReservation", planned(id));
    sayThrown("oversized reservation", () -> yarn.updateReservation(ReservationUpdateRequest.newInstance(definition(99), id)));
    say("listReservations", yarn.listReservations(ReservationListRequest.newInstance("prod", "")).getReservationAllocationState().size());
    yarn.deleteReservation(ReservationDeleteRequest.newInstance(id));
    say("deleteReservation", planned(id).isEmpty());
  }

  static void tokens() throws Exception {
    org.apache.hadoop.security.token.Token<RMDelegationTokenIdentifier> token = ConverterUtils.convertFromYarn(
        yarn.getRMDelegationToken(new Text("ann")), ClientRMProxy.getRMDelegationTokenService(conf));
    say("getRMDelegationToken", token.getKind(), token.decodeIdentifier().getOwner(), token.decodeIdentifier().getRenewer());
    say("renew", Math.round((token.renew(conf) - System.currentTimeMillis()) / 3_600_000.0));
    token.cancel(conf);
    sayThrown("cancel again", () -> token.cancel(conf));
  }
}
