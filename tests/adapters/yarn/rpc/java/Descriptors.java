import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileDescriptorSet;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;

/** Writes the protobuf descriptors of the named classes, as Hadoop's jars hold them, to standard output. */
public class Descriptors {
  public static void main(String[] classes) throws Exception {
    FileDescriptorSet.Builder files = FileDescriptorSet.newBuilder();
    for (String name : classes) {
      files.addFile(((FileDescriptor) Class.forName(name).getMethod("getDescriptor").invoke(null)).toProto());
    }
    files.build().writeTo(System.out);
    System.out.flush();
  }
}
