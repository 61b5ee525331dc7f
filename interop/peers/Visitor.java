import java.io.BufferedReader;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.MessageDigest;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.RequestBody;

/** The JDK's HttpClient or OkHttp as a visitor: `Visitor jdk|okhttp`. See ../protocol.go. */
public class Visitor {
    record Call(String id, String client, String protocol, String url, String upload, String header,
            long read, long fast, long slow, long rate, long stop, long leave) {
        static Call parse(String line) {
            var f = line.split("\t");
            return new Call(f[0], f[1], f[2], f[3], f[4], f[5],
                    Long.parseLong(f[6]), Long.parseLong(f[7]), Long.parseLong(f[8]),
                    Long.parseLong(f[9]), Long.parseLong(f[10]), Long.parseLong(f[11]));
        }
    }

    interface Client {
        InputStream send(Call call) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        var roots = KeyStore.getInstance(KeyStore.getDefaultType());
        roots.load(null, null);
        var pem = new FileInputStream("cert.pem");
        roots.setCertificateEntry("suite", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        var factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        factory.init(roots);
        var trust = (X509TrustManager) factory.getTrustManagers()[0];
        var tls = SSLContext.getInstance("TLS");
        tls.init(null, factory.getTrustManagers(), null);

        var clients = new HashMap<String, Client>();
        var threads = Executors.newCachedThreadPool();
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var call = Call.parse(line);
            var client = clients.computeIfAbsent(call.client,
                    name -> args[0].equals("jdk") ? jdk(call.protocol, tls) : okhttp(call.protocol, tls, trust));
            threads.execute(() -> {
                try (var body = client.send(call)) {
                    System.out.println(call.id + " began");
                    System.out.println(call.id + " done " + consume(call, body));
                } catch (Exception error) {
                    System.out.println(call.id + " failed " + error + ", from " + error.getCause());
                }
            });
        }
        System.exit(0);
    }

    static Client jdk(String protocol, SSLContext tls) {
        var version = protocol.equals("h1") ? HttpClient.Version.HTTP_1_1 : HttpClient.Version.HTTP_2;
        var client = HttpClient.newBuilder().sslContext(tls).version(version).build();
        return call -> {
            var request = HttpRequest.newBuilder(URI.create(call.url)).timeout(Duration.ofMillis(call.leave));
            if (!call.header.isEmpty()) request.headers(call.header.split(": "));
            if (!call.upload.isEmpty()) request.POST(HttpRequest.BodyPublishers.ofFile(Path.of(call.upload)));
            var response = client.send(request.build(), HttpResponse.BodyHandlers.ofInputStream());
            if (response.statusCode() != 200 || response.version() != version) {
                throw new IOException(response.version() + " " + response.statusCode());
            }
            return response.body();
        };
    }

    static Client okhttp(String protocol, SSLContext tls, X509TrustManager trust) {
        var version = switch (protocol) {
            case "h2" -> Protocol.HTTP_2;
            case "h2c" -> Protocol.H2_PRIOR_KNOWLEDGE;
            default -> Protocol.HTTP_1_1;
        };
        var builder = new OkHttpClient.Builder().sslSocketFactory(tls.getSocketFactory(), trust);
        if (version == Protocol.H2_PRIOR_KNOWLEDGE) builder.protocols(List.of(version));
        var client = builder.build();
        return call -> {
            var request = new Request.Builder().url(call.url);
            if (!call.header.isEmpty()) request.headers(okhttp3.Headers.of(call.header.split(": ")));
            if (!call.upload.isEmpty()) request.post(RequestBody.create(new File(call.upload), null));
            var exchange = client.newCall(request.build());
            exchange.timeout().timeout(call.leave, TimeUnit.MILLISECONDS);
            var response = exchange.execute();
            if (response.code() != 200 || response.protocol() != version) {
                throw new IOException(response.protocol() + " " + response.code());
            }
            return response.body().byteStream();
        };
    }

    static String consume(Call call, InputStream body) throws Exception {
        var sum = MessageDigest.getInstance("SHA-256");
        var buffer = new byte[(int) call.read];
        long total = 0;
        for (int length; total < call.stop && (length = body.read(buffer)) >= 0; ) {
            sum.update(buffer, 0, length);
            total += length;
            if (total > call.fast && total <= call.fast + call.slow) Thread.sleep(1000L * length / call.rate);
        }
        return HexFormat.of().formatHex(sum.digest());
    }
}
