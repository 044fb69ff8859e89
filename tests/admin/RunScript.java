import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.Statement;

/** Runs its standard input as one text, at the JDBC URL that is its argument. */
public class RunScript {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0]);
                Statement statement = connection.createStatement()) {
            statement.execute(new String(System.in.readAllBytes(), StandardCharsets.UTF_8));
        }
    }
}
