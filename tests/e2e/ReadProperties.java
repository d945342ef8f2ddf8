import java.util.HexFormat;
import java.util.Properties;

/** Prints each property on standard input as the hex of its key and of its value. */
class ReadProperties {
    public static void main(String[] args) throws Exception {
        var properties = new Properties();
        properties.load(System.in);
        for (var key : properties.stringPropertyNames()) {
            var hex = HexFormat.of();
            System.out.println(hex.formatHex(key.getBytes("UTF-8")) + "=" + hex.formatHex(properties.getProperty(key).getBytes("UTF-8")) + ";");
        }
    }
}
